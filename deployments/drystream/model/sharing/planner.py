"""Lines up the requests before each step, which vLLM's scheduler then fills in order.

Left alone, it runs them as they came, lets one prompt fill step after step, and never
frees a seat or the cache for a request that waits.
"""

import time
from collections.abc import Callable
from typing import Any

from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.request import Request

from drystream.core.messages import Lane
from drystream.model.sharing.pace import Pace
from drystream.model.sharing.room import Room
from drystream.model.sharing.shares import Shares, lane_of

# A prompt passes one of its own lane if that has this many times as much left to read.
_PASSING_RATIO = 4


class StepPlanner:
    def __init__(self, scheduler: Any) -> None:
        self._scheduler = scheduler
        self._room = Room(scheduler)
        self._most_tokens: int = scheduler.max_num_scheduled_tokens
        self._pace = Pace(scheduler.cache_config.block_size, self._most_tokens)
        self._step_began = 0.0
        self._last_turns: dict[Lane, int] = {}
        """The step in which each lane that is reading a prompt last came first."""
        self._have_passed: set[Lane] = set()
        """These have had a step to themselves since the last ordinary one."""

    def schedule(self, fill_step: Callable[[], SchedulerOutput]) -> SchedulerOutput:
        scheduler = self._scheduler
        self._step_began = time.monotonic()
        scheduler.max_num_scheduled_tokens = self._step_tokens()
        if not (scheduler.waiting or self._prefills() or self._room.spare_blocks() < 0):
            self._have_passed.clear()
            return fill_step()

        shares = Shares(scheduler.running, self._room.seats, self._room.cache_tokens)
        waiting = shares.in_turn(scheduler.waiting)
        ready = list(filter(_is_ready, waiting))
        if ready and (giving_way := shares.giving_way_to(ready[0])):
            self._room.make_for(ready[0], giving_way)
        self._sort_running(shares)
        offered = self._let_pass(ready, shares) or waiting

        # Those just preempted are hidden too. The runner cannot take them back at once.
        hidden = set(scheduler.waiting).difference(offered)
        scheduler.waiting.remove_requests(list(scheduler.waiting))
        self._enqueue(offered)
        step = fill_step()
        self._enqueue(list(hidden))
        return step

    def note_output(self, step: SchedulerOutput) -> None:
        """Under async scheduling too, this step has run since the last `schedule`."""
        tokens = step.total_num_scheduled_tokens
        decoded = self._decode_tokens(len(step.num_scheduled_tokens))
        seconds = time.monotonic() - self._step_began
        self._pace.note_step(tokens, tokens - decoded, seconds)

    def _step_tokens(self) -> int:
        scheduler = self._scheduler
        if not scheduler.scheduler_config.enable_chunked_prefill:
            return self._most_tokens
        decoded = self._decode_tokens(len(scheduler.running) + 1)
        prompt_tokens = max(self._pace.prompt_tokens, self._longest_whole_image())
        return min(decoded + prompt_tokens, self._most_tokens)

    def _longest_whole_image(self) -> int:
        """Some models, such as Gemma, have to read an image in one step."""
        scheduler = self._scheduler
        if not scheduler.scheduler_config.disable_chunked_mm_input:
            return 0
        reading = [*scheduler.waiting, *self._prefills()]
        images = [image for request in reading for image in request.mm_features]
        return max((image.mm_position.length for image in images), default=0)

    def _decode_tokens(self, requests: int) -> int:
        drafts: int = self._scheduler.num_spec_tokens
        return requests * (1 + drafts)

    def _prefills(self) -> list[Request]:
        return [each for each in self._scheduler.running if each.is_prefill_chunk]

    def _enqueue(self, requests: list[Request]) -> None:
        for request in requests:
            self._scheduler.waiting.add_request(request)

    def _sort_running(self, shares: Shares) -> None:
        """vLLM serves this list from its front, and preempts from its back."""
        scheduler = self._scheduler
        lanes = map(lane_of, self._prefills())
        self._last_turns = {lane: self._last_turns.get(lane, 0) for lane in lanes}

        def turn(request: Request) -> tuple[float, ...]:
            if not request.is_prefill_chunk:
                return 0, request.arrival_time
            lane = lane_of(request)
            return 1, lane.priority, self._last_turns[lane], _unread_tokens(request)

        scheduler.running.sort(key=turn)
        if self._room.spare_blocks() < 0:
            scheduler.running.sort(key=shares.standing)

    def _let_pass(self, waiting: list[Request], shares: Shares) -> list[Request]:
        """Has running requests sit the step out for some that wait, and returns those.

        A lane may do so once between two ordinary steps, so that nobody starves.
        """
        waiting = [each for each in waiting if lane_of(each) not in self._have_passed]
        prefills = self._prefills()
        resting = prefills
        passing = []
        if heavier := self._slowing_down(waiting, shares):
            resting = prefills + heavier
            passing = waiting[:1]
        elif sum(map(_unread_tokens, prefills)) >= self._pace.prompt_tokens:
            passing = self._able_to_pass(waiting, prefills)
        step: int = self._scheduler.current_step + 1  # it is yet to be counted
        if passing:
            self._have_passed.update(map(lane_of, passing))
            for request in resting:
                # In a pipeline, it may have to wait longer than that already.
                eligible = request.next_decode_eligible_step
                request.next_decode_eligible_step = max(eligible, step + 1)
            return passing
        self._have_passed.clear()
        if prefills:
            self._last_turns[lane_of(prefills[0])] = step
        return []

    def _slowing_down(self, waiting: list[Request], shares: Shares) -> list[Request]:
        """Where steps are slow, a light key should not have to wait for two of them."""
        if waiting and self._pace.is_slow and self._room.fits(waiting[:1]):
            return shares.giving_way_to(waiting[0])
        return []

    def _able_to_pass(
        self, waiting: list[Request], prefills: list[Request]
    ) -> list[Request]:
        priority = min(each.priority for each in prefills)
        least_unread = {
            lane_of(each): _unread_tokens(each)
            for each in sorted(prefills, key=_unread_tokens, reverse=True)
        }
        passing: list[Request] = []
        tokens = 0
        for request in waiting:
            if request.priority > priority or tokens >= self._pace.prompt_tokens:
                break
            unread = least_unread.get(lane_of(request))
            if unread is not None and request.num_tokens * _PASSING_RATIO > unread:
                continue
            if not self._room.fits([*passing, request]):
                break
            passing.append(request)
            tokens += request.num_tokens
        return passing


def _is_ready(request: Request) -> bool:
    constraint = request.structured_output_request
    return constraint is None or constraint.grammar is not None


def _unread_tokens(request: Request) -> int:
    return request.num_tokens - request.num_computed_tokens
