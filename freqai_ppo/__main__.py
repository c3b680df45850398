"""Run the `freqai-ppo` command as `python -m freqai_ppo`."""

import sys

from freqai_ppo.cli import main

sys.exit(main())
