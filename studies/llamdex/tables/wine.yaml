name: wine
description: the quality of a white wine
features:
  fixed acidity: {type: number, range: [3, 15]}
  volatile acidity: {type: number, range: [0, 1.2]}
  citric acid: {type: number, range: [0, 2]}
  residual sugar: {type: number, range: [0, 70]}
  chlorides: {type: number, range: [0, 0.4]}
  free sulfur dioxide: {type: number, range: [0, 300]}
  total sulfur dioxide: {type: number, range: [0, 450]}
  density: {type: number, range: [0.98, 1.04]}
  pH: {type: number, range: [2.5, 4]}
  sulphates: {type: number, range: [0.2, 1.2]}
  alcohol: {type: number, range: [8, 15], description: alcohol by volume}
label: {name: quality, values: [3, 4, 5, 6, 7, 8, 9]}
