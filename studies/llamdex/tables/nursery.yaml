name: nursery
description: how an application to a nursery school is ranked
features:
  parents: {type: category, values: [usual, pretentious, great_pret], description: parents' occupation}
  has_nurs:
    type: category
    values: [proper, less_proper, improper, critical, very_crit]
    description: the child's nursery
  form: {type: category, values: [complete, completed, incomplete, foster], description: form of the family}
  children: {type: category, values: [1, 2, 3, more], description: number of children}
  housing: {type: category, values: [convenient, less_conv, critical], description: housing conditions}
  finance: {type: category, values: [convenient, inconv], description: financial standing}
  social: {type: category, values: [nonprob, slightly_prob, problematic], description: social conditions}
  health: {type: category, values: [recommended, priority, not_recom], description: health conditions}
label: {name: class, values: [not_recom, recommend, very_recom, priority, spec_prior]}
