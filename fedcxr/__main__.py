from fedcxr.cli import main

raise SystemExit(main())
