"""Threefry-2x32 with 20 rounds, in Python integers."""

import itertools

from opwire_checker.case import Case
from opwire_checker.formats import FORMATS, INTEGER, Format
from opwire_checker.reference.elementwise import Elementwise
from opwire_checker.reference.record import Record
from opwire_checker.trials import elementwise as trials

_WORD = 2**32


def threefry(key: int, counter: int) -> int:
    keys = list(divmod(key % _WORD**2, _WORD))
    keys.append(keys[0] ^ keys[1] ^ 0x1BD11BDA)
    left, right = divmod(counter % _WORD**2, _WORD)
    groups = itertools.cycle([(13, 15, 26, 6), (17, 29, 16, 24)])
    for injection in range(6):
        for distance in next(groups) if injection else ():
            left = (left + right) % _WORD
            right = sum(divmod(right << distance, _WORD)) ^ left
        left = (left + keys[injection % 3]) % _WORD
        right = (right + keys[(injection + 1) % 3] + injection) % _WORD
    return left * _WORD + right


class _InInt64(Elementwise):
    def common(self, case: Case) -> Format:
        return FORMATS["int64"]


RECORDS = {"threefry": Record(_InInt64(None, (), threefry), trials.binary, (INTEGER,))}
