"""Words that messages and the report share."""


def counted(number: float, noun: str, plural: str = "") -> str:
    return f"{number:,.0f} {noun if number == 1 else plural or noun + 's'}"


class Advice(str):
    """A problem and its cure in a mapping. A DataFrame has no mapping, so its cure is in pandas."""

    for_frames: str


def advising(problem: str, in_mapping: str, in_pandas: str) -> Advice:
    advice = Advice(f"{problem}; {in_mapping}")
    advice.for_frames = f"{problem}; {in_pandas}"
    return advice
