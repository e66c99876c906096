"""tmLQCD input files that have some settings of one file, and the rest of another."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from lqcd.tmlqcd.syntax import Block, Entry, InputFile, input_text
from lqcd.track.read.tmlqcd_settings import TYPED_KINDS, flatten, named_blocks, prefix
from lqcd.track.search.culprits import KeyGroup


class InputMixer:
    def __init__(self, old: InputFile, new: InputFile) -> None:
        self.old, self.new = old, new
        self.old_blocks, self.new_blocks = named_blocks(old), named_blocks(new, like=old)

    def units(self) -> list[KeyGroup]:
        """The changed settings. A monomial, operator or measurement that only one file has is one group."""
        before, after = flatten(self.old), flatten(self.new, like=self.old)
        names = [name for name in before | after if before.get(name) != after.get(name)]
        units: dict[str, KeyGroup] = {name: (name,) for name in names}
        for name, block in (self.old_blocks | self.new_blocks).items():
            if block.kind in TYPED_KINDS and not (name in self.old_blocks and name in self.new_blocks):
                start = prefix(name)
                inside = [each for each in units if each.startswith(start) and "." not in each[len(start) :]]
                for each in inside:
                    del units[each]
                units[start + block.kind] = (start + block.kind,)
        return list(units.values())

    def text(self, units: Collection[KeyGroup]) -> str:
        """The text of the old file, with these settings taken from the new one."""
        taken = {name for unit in units for name in unit}
        blocks = (
            self._block(self.old_blocks.get(name), self.new_blocks.get(name), prefix(name), taken)
            for name in self._order()
        )
        mixed = _mixed(self.old.globals, self.new.globals, "", taken)
        return input_text(InputFile(self.old.path, mixed, [block for block in blocks if block]))

    def _order(self) -> list[tuple[str, int]]:
        """Blocks keep the old file's order. A new block follows the one before it in the new file."""
        order, place = list(self.old_blocks), 0
        for name in self.new_blocks:
            if name not in self.old_blocks:
                order.insert(place, name)
            place = order.index(name) + 1
        return order

    @staticmethod
    def _block(old: Block | None, new: Block | None, start: str, taken: Collection[str]) -> Block | None:
        block = old or new
        assert block
        if start + block.kind in taken:
            block = new
        elif block.kind in TYPED_KINDS:
            block = old
        if not block or (block.kind in TYPED_KINDS and not (old and new)):
            return block
        entries = _mixed(old.entries if old else {}, new.entries if new else {}, start, taken)
        return replace(block, entries=entries) if entries or (old and new) else None


def _mixed(
    old: Mapping[str, Entry], new: Mapping[str, Entry], start: str, taken: Collection[str]
) -> dict[str, Entry]:
    chosen = {
        key: (new if start + key in taken else old).get(key) for key in (*_in_order(old), *_in_order(new))
    }
    return {key: entry for key, entry in chosen.items() if entry}


def _in_order(entries: Mapping[str, Entry]) -> list[str]:
    """The keys in the order of their lines, since in tmLQCD a later key may undo an earlier one."""
    return sorted(entries, key=lambda key: entries[key].line)
