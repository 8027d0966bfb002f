"""Drawing the outcome of a state and an action in constant time, from alias tables (Walker, Vose).

In a large model a step waits for memory, and longer for each page that it needs. So a slot is one word, and rewards
lie beside their slots.
"""

import numpy as np

from .._jit import Index, Ints, Struct, Vector, aligned_zeros, as_index, compiled, inlined, prefetch, select

WORDS_PER_LINE = 8
LEAST_TARGET_BITS = 16
MOST_PREFETCHED_WORDS = 5 * WORDS_PER_LINE
# With more states than this, even the words of one action in each do not stay in the cache.
MANY_STATES = 2**14


class AliasTable(Struct):
    """One distribution for each pair of state and action, over targets: a target is 2 * next state + terminated.

    A pair's words are its slots and then its reward, or two rewards for each slot if `reward_varies`. Where pairs have
    nearly the same number of outcomes, each gets `width` slots. If not, `width` is 0 and `first` delimits.

    A pair's words are together, so a policy that favours a few actions uses few cache lines. With many states the
    actions take turns, so that the slots that one draw may need are side by side. Either way they are prefetched before
    the action is known, unless they are too many.
    """

    # A slot, from the high bits down: its own target, the other one, and the first bits of its own target's chance.
    words: Ints
    target_bits: Index
    chance_bits: Index
    chances: Vector  # in full, for the rare draw that those bits do not settle
    reward_varies: bool

    n_actions: Index
    width: Index
    first: Ints
    state_words: Index
    action_words: Index
    stride: Index  # from one word of a pair to the next
    prefetched_words: Index

    def __init__(self, n_actions: int, first: Ints, prob: Vector, reward: Vector, target: Ints) -> None:
        counts = np.diff(first)
        n_pairs, widest = len(counts), int(counts.max())
        width = widest if widest * n_pairs <= 2 * len(prob) else 0
        n_slots = width * n_pairs or len(prob)
        reward_varies = (reward.take(first[:-1], mode="clip").repeat(counts) != reward).any()
        n_words = 3 * n_slots if reward_varies else n_slots + n_pairs
        pair_words = n_words // n_pairs if width else 0
        state_words = n_actions * pair_words
        in_turns = width and n_pairs > MANY_STATES * n_actions and n_actions <= MOST_PREFETCHED_WORDS
        needed_words = n_actions if in_turns else state_words
        target_bits = max(int(target.max()).bit_length(), LEAST_TARGET_BITS)
        super().__init__(
            words=aligned_zeros(n_words, np.int64),
            target_bits=target_bits,
            chance_bits=64 - 2 * target_bits,
            chances=np.zeros(n_slots),
            reward_varies=reward_varies,
            n_actions=n_actions,
            width=width,
            first=first[:0].copy() if width else first,
            state_words=state_words,
            action_words=1 if in_turns else pair_words,
            stride=n_actions if in_turns else 1,
            prefetched_words=needed_words if needed_words <= MOST_PREFETCHED_WORDS else 0,
        )
        _fill(self, first, prob, reward, target, np.empty(widest), np.empty(widest, np.int64))


@inlined
def _slots_of(table: AliasTable, state: int, action: int) -> tuple[int, int, int]:
    """How many slots a pair has, and where the first is in `words` and in `chances`."""
    pair = as_index(state * table.n_actions + action)
    if table.width:
        return table.width, state * table.state_words + action * table.action_words, pair * table.width
    begin = table.first[pair]
    return table.first[pair + 1] - begin, 3 * begin if table.reward_varies else begin + pair, begin


@inlined
def _reward_word(table: AliasTable, width: int, origin: int, slot: int, own: bool) -> int:
    return as_index(origin + (width + (2 * slot + own if table.reward_varies else 0)) * table.stride)


@compiled
def _fill(
    table: AliasTable, first: Ints, prob: Vector, reward: Vector, target: Ints, mass: Vector, order: Ints
) -> None:
    whole = 1 << table.chance_bits
    for pair in range(len(first) - 1):
        begin, count = first[pair], first[pair + 1] - first[pair]
        if count == 0:
            continue
        width, origin, number = _slots_of(table, pair // table.n_actions, pair % table.n_actions)
        total = 0.0
        for i in range(count):
            total += prob[begin + i]
        # Slots with less than their share go to the front of `order`, and the others to its back.
        n_small, large = 0, width
        for i in range(width):
            mass[i] = prob[begin + i] * width / total if i < count else 0.0
            if mass[i] < 1:
                order[n_small] = i
                n_small += 1
            else:
                large -= 1
                order[large] = i
        # Each small slot is topped up from the first large one, which may turn small in its turn.
        for place in range(width):
            own = order[place]
            other = order[large] if place < large < width else own
            # Padding has no outcome of its own. It gets the last one, in case rounding leaves it without a partner.
            own_outcome, other_outcome = begin + min(own, count - 1), begin + min(other, count - 1)
            targets = (target[own_outcome] << table.target_bits) | target[other_outcome]
            rough_chance = min(int(max(mass[own], 0.0) * whole), whole - 1)
            table.words[origin + own * table.stride] = (targets << table.chance_bits) | rough_chance
            table.chances[number + own] = mass[own]
            table.words[_reward_word(table, width, origin, own, True)] = np.float64(reward[own_outcome]).view(np.int64)
            table.words[_reward_word(table, width, origin, own, False)] = np.float64(reward[other_outcome]).view(
                np.int64
            )
            if other != own:
                mass[other] -= 1 - mass[own]
                large += mass[other] < 1


@inlined
def draw_outcome(table: AliasTable, state: int, action: int, draw: float) -> tuple[float, int]:
    """The reward and the target that a uniform `draw` stands for."""
    width, origin, number = _slots_of(table, state, action)
    slot = as_index(int(draw * width))
    word, rest, whole = table.words[as_index(origin + slot * table.stride)], draw * width - slot, 1 << table.chance_bits
    rough_rest, rough_chance = int(rest * whole), word & (whole - 1)
    own = rest < table.chances[number + slot] if rough_rest == rough_chance else rough_rest < rough_chance
    target = select(own, word >> (table.chance_bits + table.target_bits), word >> table.chance_bits)
    reward = np.int64(table.words[_reward_word(table, width, origin, slot, own)]).view(np.float64)
    return reward, target & ((1 << table.target_bits) - 1)


@inlined
def prefetch_outcomes(table: AliasTable, state: int, draw: float) -> None:
    """Start to load the slots that `draw_outcome` may need for this state and draw, whatever the action."""
    if table.prefetched_words:
        skipped = int(draw * table.width) * table.stride if table.stride > 1 else 0
        address = np.int64(table.words.ctypes.data) + 8 * (state * table.state_words + skipped)
        last = address + 8 * (table.prefetched_words - 1)
        prefetch(last)
        while address < last:
            prefetch(address)
            address += 8 * WORDS_PER_LINE
