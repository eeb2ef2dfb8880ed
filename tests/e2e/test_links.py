"""Drains over shaped links."""

from fleet import MIB


def test_a_drain_crosses_the_link_once(network, shaped_fleet):
    leaver = network.add_host(megabits=400)
    shaped_fleet.add_worker("a", 32, host=leaver)
    shaped_fleet.add_worker("b", 32, host=network.add_host(megabits=400))
    shaped_fleet.fill("a", 16)
    leaver.shape(megabits=200)

    shaped_fleet.run("drain", "a", "--wait")
    sent, _ = leaver.traffic()
    assert 16 * MIB < sent < 32 * MIB
    assert shaped_fleet.read_back() == shaped_fleet.stored
