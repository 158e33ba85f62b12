instruction_sets: str
