"""What each release stored and returned, compared with the present code.

`record.py` makes the recordings. A failure here is a broken promise: never record again to fix it.
"""

import sys
from pathlib import Path

# Stored models name the module `own_classes`, and the tests share `record` and `recordings`.
sys.path.append(str(Path(__file__).parent))
