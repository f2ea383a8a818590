"""What the channel needs of each event loop and of msgpack, and their docs do not promise."""

import asyncio
import socket

from amr.executors.processes.protocol import messages as m
from amr.executors.processes.protocol.channel import LoopChannel


async def test_last_words_are_heard_when_a_peer_dies_with_unread_messages():
    loop, (near, far), heard = asyncio.get_running_loop(), socket.socketpair(), asyncio.Queue()
    channel, peer = LoopChannel(near, loop, heard.put_nowait), LoopChannel(far, loop, print)
    channel.send(m.Work(bytes(1 << 22)))
    peer.send(last := m.Raised("TaskError", "last words", False))
    peer.close()
    assert [await heard.get(), await heard.get()] == [last, None]
    assert channel.is_closed


async def test_a_long_message_and_undecodable_names_arrive_whole():
    loop, (near, far), heard = asyncio.get_running_loop(), socket.socketpair(), asyncio.Queue()
    channel, peer = LoopChannel(near, loop, print), LoopChannel(far, loop, heard.put_nowait)
    message = m.Surroundings(["x" * (1 << 22)], "/caf\udce9", {"\udcff": "\udcc3\udca9"}, [])
    channel.send(message)
    assert await heard.get() == message
    channel.close()
    peer.close()
