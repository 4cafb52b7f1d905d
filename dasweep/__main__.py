import sys

from dasweep.cli import main

sys.exit(main())
