"""Eight clients get their exact texts through the faults of chaos.py."""

from chaos import FAULTS, Chaos
from faults import request, undisturbed
from namespaces import Network

REQUESTS = [request(number, prompt_tokens=100, tokens=24) for number in range(8)]


def test_no_fault_loses_a_request_or_changes_a_text(tmp_path):
    expected = undisturbed(REQUESTS)
    with Network(tmp_path) as network:
        chaos = Chaos(network, REQUESTS, "--link-delay-ms", 4)
        # The first comes while the head starts.
        chaos.strike()
        chaos.heal()
        for texts in chaos.rounds(FAULTS):
            assert texts == expected, chaos.head.log
        if FAULTS >= 100:
            phases = {when for _, when in chaos.struck}
            assert phases >= {"loading", "prefill", "decode", "recovery"}
