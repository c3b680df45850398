import sys

from freqai_ppo.cli import main

sys.exit(main())
