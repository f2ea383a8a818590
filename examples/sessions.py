"""Each user's sessions, by secondary sort, from a CSV file with the columns user and time.

Times are seconds. A session ends after `gap` seconds of silence.

amr run examples/sessions.py clicks.csv -p gap=1800
"""

import amr


def click(row):
    yield row["user"], row["time"]


def sessions(user, times):
    gap = float(amr.context().params.get("gap", 1800))
    start = last = times[0]
    clicks = 0
    for time in times:
        if time - last > gap:
            yield user, (start, last, clicks)
            start, clicks = time, 0
        last, clicks = time, clicks + 1
    yield user, (start, last, clicks)


job = amr.Job(
    read=lambda paths: amr.csv(paths, types={"user": str, "time": int}),
    map=click,
    order_by=lambda time: time,
    reduce=sessions,
)
