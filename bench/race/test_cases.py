"""The command line's names choose the right cases."""

import unittest

import tables
from cases import choose, groups, heats
from results import Pair, Results


class Choice(unittest.TestCase):
    def test_the_groups_hold_every_case_once(self) -> None:
        self.assertCountEqual([name for group in groups().values() for name in group], heats(2))

    def test_a_case_is_chosen_once_and_a_barrier_keeps_its_size(self) -> None:
        chosen = choose(["gather", "moves"], 3, [4096, 16, 16])
        self.assertEqual(len(chosen), len(groups()["moves"]))
        self.assertEqual([heat.case.sizes for heat in chosen[:2]], [[16, 4096], [0]])

    def test_a_barrier_has_a_row_with_its_floor(self) -> None:
        case = heats(2)["barrier"].case
        case.pairs, case.floor = {"MPICH": {0: [Pair(6, 3, 0)]}}, {0: [Pair(2, 3, 0)]}
        summary = " ".join(tables.summary(Results("", [], {"MPICH": ""}, [case])).split())
        self.assertIn("| barrier | 0 B | 2.00 | 1.5 | 3.00 | 2.00 at 0 B | MPICH | 3.00 |", summary)
