from slidelake.cli import main

raise SystemExit(main())
