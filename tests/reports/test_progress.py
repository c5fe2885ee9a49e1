from slidelake.reports.progress import Progress


def test_the_time_left_counts_slides_that_are_not_planned_yet():
    progress = Progress(slides=3, slide_bytes=300)
    progress.planned(slide_bytes=100, tiles=1000)
    with progress.phase("extracting"):
        for at in (1004, 1002):
            progress.encoded(100, at, read_seconds=0.1, encode_seconds=2)
        assert progress.line() == "extracting: 0/3 slides, 200/3,000 tiles, 50.0 tiles/s, 56.0 s left"


def test_a_shared_slide_counts_once_when_all_of_its_sets_have_saved_it():
    progress = Progress(slides=3, slide_bytes=300, note="pass 1 of 2")
    for slide, sets, failed in [("a", 2, True), ("b", 2, False), ("a", 2, True), ("c", 1, False)]:
        progress.saved(slide, sets, failed=failed)
    with progress.phase("extracting"):
        assert progress.line() == "extracting: 2/3 slides, 1 failed, 0/0 tiles (pass 1 of 2)"
