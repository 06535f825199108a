from lightning_hpo.cli import main

raise SystemExit(main())
