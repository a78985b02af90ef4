import sys
import time

import exact
from tests.verify.theorems.identities import SETS, status

for name in [name for word in sys.argv[1:] or SETS for name in SETS.get(word, [word])]:
    for wrong in (False, True):
        start = time.process_time()
        try:
            proof = status(name, wrong)
            said = f"{proof.status} {proof.reason}"
        except exact.ExactError as error:
            said = f"error {error}"
        print(f"{name}{' (twin)' * wrong}: {time.process_time() - start:.1f} s, {said}", flush=True)
