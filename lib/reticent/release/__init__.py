"""No release without evidence: who decides, what a release rests on, and the one way to open one.

decision.py      from verdicts to a decision, and which round a job ends on
evidence.py      checks a run's signed verdicts against its weights
run_folder.py    which run a path stands for, and whose roots it is checked against
loading.py       checks a release, then loads its model
withdrawal.py    takes one out of service
aliases.py       names that can be moved from one release to another
lineage.py       the releases that one goes on from
listing.py       where each run's model stands
export.py        writes it out, with model_card.py

Nothing here imports torch until a model is loaded, so the aggregator can use it.
"""
