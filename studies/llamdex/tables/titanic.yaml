name: titanic
description: whether a passenger of the Titanic survived
features:
  Pclass: {type: category, values: [1, 2, 3], description: ticket class}
  Sex: {type: category, values: [female, male]}
  Age: {type: number, range: [0, 100], description: age in years}
  Siblings/Spouses Aboard: {type: number, range: [0, 10], description: number of siblings and spouses aboard}
  Parents/Children Aboard: {type: number, range: [0, 10], description: number of parents and children aboard}
  Fare: {type: number, range: [0, 600], description: ticket fare}
label: {name: Survived, values: [0, 1]}
