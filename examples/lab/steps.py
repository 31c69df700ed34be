import popetl


@popetl.transform(outputs=["first_name", "last_name", "number", "fahrenheit"])
def parse(file_name: str, contents: str) -> tuple[str, str, int, float]:
    first_name, last_name, number = file_name.removesuffix(".txt").split("_")
    label, _, degrees = contents.partition(":")
    if label.strip() != "T (F)":
        raise ValueError(f"{file_name} does not hold a line such as 'T (F): 60'")
    return first_name, last_name, int(number), float(degrees)
