"""Rebuilding a session from its journal.

The search is run again on the saved episodes. If it then asks for other episodes than it did, as in another
release or with other rounding, it begins afresh and adopts them all: as data, as cost and as evidence.
"""

from collections.abc import Sequence
from typing import Any

from gym_restructure.core.checking import checked_episode
from gym_restructure.io.journal import Event
from gym_restructure.repairing.dispatcher import Dispatcher
from gym_restructure.repairing.requests import Call


def replay(dispatcher: Dispatcher, events: Sequence[Event]) -> bool:
    """Go through the events, and say whether the search asked again for each episode that they hold."""
    for event in events:
        if not _repeat_calls(dispatcher, event.get("calls", ())):
            return False
        if "told" in event:
            pending = dispatcher.numbered(event["number"])
            if pending is None or pending.key != event["key"]:
                return False
            dispatcher.tell_again(pending, _checked(dispatcher, event, "told"))
        elif "adopted" in event:
            dispatcher.adopt(_checked(dispatcher, event, "adopted"))
        elif "logged" in event:
            episode = checked_episode(event["logged"], dispatcher.setup.spaces)
            dispatcher.add_logged(episode, event["succeeded"])
        elif "lost" in event:
            dispatcher.lose(event["lost"], event["resets"])
        elif "stop" in event:
            dispatcher.stop(event["stop"])
        elif "extend" in event:
            dispatcher.extend(event["extend"])
        elif "ask" in event:
            dispatcher.ask(event["ask"])
    for request in dispatcher.open:
        request.policy.reset()
    return True


def without_requests(events: Sequence[Event]) -> list[Event]:
    """The same history for a search that asked for none of it. Evidence keeps its order."""
    told = {event["number"]: event for event in events if "told" in event}
    judged = {event["judged"] for event in events if "judged" in event}
    kept = []
    for event in events:
        if "judged" in event or ("told" in event and event["number"] not in judged):
            whole = told[event["judged"]] | event if "judged" in event else event
            names = ("trial", "is_recurrent", "is_given_up", "evidence_for", "was_cut")
            kept.append({"adopted": whole["told"], **{name: whole.get(name) for name in names}})
        elif "told" not in event and "ask" not in event:
            kept.append({name: value for name, value in event.items() if name != "calls"})
    return kept


def _repeat_calls(dispatcher: Dispatcher, calls: Sequence[tuple[int, Any]]) -> bool:
    for number, call in calls:
        if (pending := dispatcher.numbered(number)) is None or pending.play.explore is None:
            return False
        pending.request.policy.repeat(call and Call(*call))
    return True


def _checked(dispatcher: Dispatcher, event: Event, name: str) -> Event:
    episode, (is_followed, *_) = event[name], event["trial"]
    if episode.observations:
        episode = checked_episode(episode, dispatcher.setup.spaces)
    if is_followed and any(
        map(dispatcher.log.limits.forbids, episode.observations, episode.actions, strict=False)
    ):
        raise ValueError("This is not the forbid= that it was begun with: it forbids a saved action.")
    return {**event, name: episode}
