"""From a question to a row of a schema, with the words that each value came from and every doubt.

`spelling` mends the words, and `corrections` drops those that are not about the case. `numbers`,
`categories`, `yes_or_no` and `guesses` propose candidates, and `reader` picks among them. `doubts`
and `asking` say what is left unexplained. `chat` carries a row from turn to turn. Nothing here
knows any one schema.
"""
