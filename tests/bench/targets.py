"""Prints a benchmark's figures beside their targets, and remembers a miss for the exit status."""

missed: list[str] = []


def judge(what: str, shown: str, target: str, met: bool) -> None:
    print(f"{what:58} {shown:>12}   target {target}: {'met' if met else 'MISSED'}", flush=True)
    if not met:
        missed.append(what)


def at_most(what: str, value: float, most: float) -> None:
    judge(what, f"{value:.3f}", f"<= {most}", value <= most)
