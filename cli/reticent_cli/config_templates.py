"""The commented configs that `reticent init` and `reticent join` write."""

ANALYST = """\
# For `reticent job --config analyst.yaml`. Paths are relative to this file.
pki: pki
host: {host}
"""

AGGREGATOR = """\
# For `reticent serve aggregator --config aggregator.yaml`. Paths are relative to this file.
pki: pki                  # its pinned roots are the consortium's members
state: state/aggregator
listen: {listen}   # 0.0.0.0:PORT to be reached from other machines
metrics: 127.0.0.1:{aggregator_metrics}
"""

SILO = """\
# For `reticent serve silo --config silo.yaml`. Paths are relative to this file.
pki: pki
site: site.yaml
state: state/silo         # finished runs are written to state/silo/runs/
host: {host}   # where the network needs them, add `proxy` and `tls_name`
listen: 127.0.0.1:{silo}    # for this institution's auditor, and its readers once `serving` is set
auditor: 127.0.0.1:{auditor}   # the silo does no work until it has reached its auditor
metrics: 127.0.0.1:{silo_metrics}
# The officer's web console; `reticent pki issue officer --api-key --holder NAME` makes a key for it.
{off}console: {{https: "127.0.0.1:{console}"}}
# Uncomment to serve released models to readers; `reticent pki issue reader` makes one.
#serving:
#  https: 127.0.0.1:{silo_https}    # the OpenAI-compatible endpoint
#  readers: [public]         # the groups that may ask
#  allow_unenforced: false
#  limits: {{requests_per_minute: 600, prompt_characters: 100000, output_tokens: 4096}}
#  # oidc: {{issuer: "https://login.example.org", audience: reticent, groups_claim: groups}}
"""

AUDITOR = """\
# For `reticent serve auditor --config auditor.yaml`. Paths are relative to this file.
pki: pki
site: site.yaml
state: state/auditor
listen: 127.0.0.1:{auditor}    # only this institution's silo and retriever are let in
silo: 127.0.0.1:{silo}
metrics: 127.0.0.1:{auditor_metrics}
"""

RETRIEVER = """\
# For `reticent serve retriever --config retriever.yaml`. Paths are relative to this file.
pki: pki
state: state/retriever
index: index              # made at the first start; fill it with `reticent index add`
listen: 127.0.0.1:{retriever}   # for this institution's readers and curators
metrics: 127.0.0.1:{retriever_metrics}
# Needed for any backup. The auditor then keeps a copy of the erasures, and must be running.
{off}auditor: 127.0.0.1:{auditor}
serving:
  https: 127.0.0.1:{retriever_https}   # the OpenAI-compatible endpoint; remove it for gRPC alone
  limits: {{requests_per_minute: 600, prompt_characters: 100000}}
"""

EXPERT = """\
# For `reticent serve expert --config expert.yaml`. Paths are relative to this file.
pki: pki                  # the silos of its pinned roots may publish, and their readers may ask
state: state/expert
listen: 127.0.0.1:{expert}    # 0.0.0.0:PORT to be reached from other machines
metrics: 127.0.0.1:{expert_metrics}
host: {host}   # its own aggregator, which tells it of withdrawals
allow_unenforced: false
serving:
  https: 127.0.0.1:{expert_https}   # the OpenAI-compatible endpoint, for the host's own readers
  limits: {{requests_per_minute: 600, prompt_characters: 100000}}
"""

SITE = """\
# What this institution allows, and how it audits. No job can change any of it.
# A silo declines every model, peer and data set that is not listed here.
models: []                # such as [distilbert/distilgpt2]
peers: []                 # the other institutions; each needs a pinned root
min_contributors: 3       # this silo takes part in no round with fewer
#max_share: 0.5           # no silo weighs more than this in a round's mean
#submitters: [st-marys]   # the members whose jobs are taken; unset, any member's
#max_rounds: 20           # a job with more is declined
approval: {{jobs: {approval}, releases: {approval}}}   # manual: an officer must approve, and sign off
#floor: {{beats_base: true}}   # a model must do better than its base on held-out records
datasets: {{}}
#  notes: {{path: notes.csv, text: note, subject: patient_id, identifiers: [name, mrn]}}
data:
  deduplicate: true
  long_records: split     # or truncate
  cap_repeats: true       # what one person's records repeat counts in the loss `audit.repeats` times
  deidentify: {deidentify}       # true replaces names, numbers and dates before training
audit:
  enforce: true           # false waives this site's veto, for research
  #canaries: 100          # unset, from 100 to 800 by the size of the data
  repeats: 2
  limits: {{membership_auc: 0.70, exposure_bits: 2.0, extraction_rate: 0.05}}
"""
