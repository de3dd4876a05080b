name: bank
description: whether a client will subscribe to a term deposit
features:
  age: {type: number, range: [18, 100], description: age in years}
  job:
    type: category
    values: [admin., blue-collar, entrepreneur, housemaid, management, retired, self-employed, services,
      student, technician, unemployed]
  marital: {type: category, values: [divorced, married, single], description: marital status}
  education: {type: category, values: [primary, secondary, tertiary]}
  default: {type: category, values: [no, yes], description: has credit in default}
  balance: {type: number, range: [-10000, 110000], description: account balance}
  housing: {type: category, values: [no, yes], description: has a housing loan}
  loan: {type: category, values: [no, yes], description: has a personal loan}
  contact: {type: category, values: [cellular, telephone], description: contact type}
  day: {type: number, range: [1, 31], description: day of the month of the last contact}
  month:
    type: category
    values: [jan, feb, mar, apr, may, jun, jul, aug, sep, oct, nov, dec]
    description: month of the last contact
  duration: {type: number, range: [0, 5000], description: duration of the last call in seconds}
  campaign: {type: number, range: [1, 70], description: number of contacts during this campaign}
  pdays: {type: number, range: [-1, 900], description: days since the previous campaign}
  previous: {type: number, range: [0, 300], description: number of contacts before this campaign}
  poutcome: {type: category, values: [failure, other, success], description: outcome of the previous campaign}
label: {name: y, values: [no, yes]}
