from slidelake.reports.progress import Progress


def test_the_time_left_counts_slides_that_are_not_planned_yet():
    progress = Progress(slides=3, slide_bytes=300)
    progress.planned(slide_bytes=100, tiles=1000)
    with progress.phase("extracting"):
        for at in (1004, 1002):
            progress.encoded(100, at, read_seconds=0.1, encode_seconds=2)
        assert progress.line() == "extracting: 0/3 slides, 200/3,000 tiles, 50.0 tiles/s, 56.0 s left"
