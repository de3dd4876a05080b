# Model-written schemas and questions, each with the values that it states. The encoder was mended with
# `staff` in view. `policies` was written at the same time, and kept unseen.
- schema:
    name: staff
    description: whether an employee will quit
    features:
      age: {type: number, range: [18, 70]}
      monthly_income: {type: number, range: [0, 20000], description: monthly income in dollars}
      children: {type: number, range: [0, 8], description: number of children}
      department: {type: category, values: [sales, engineering, finance, support]}
      overtime: {type: category, values: ["yes", "no"], description: works overtime}
      commute_km: {type: number, range: [0, 120], description: distance from home in kilometres}
      years_at_company: {type: number, range: [0, 45]}
      satisfaction: {type: category, values: [low, medium, high], description: job satisfaction}
    label: {name: quits, values: ["no", "yes"]}
  questions:
    A 34-year-old in sales with one child makes $1,200 a month and works overtime. Will she quit?:
      {age: 34, department: sales, children: 1, monthly_income: 1200, overtime: "yes"}
    Tom has been with the company for 12 years. He is 51, works in finance, and his job satisfaction is high. Is he likely to leave?:
      {years_at_company: 12, age: 51, department: finance, satisfaction: high}
    "Satisfaction: low; overtime: no; department: support; commute: 45 km; monthly income: 2,300. Will they quit?":
      {satisfaction: low, overtime: "no", department: support, commute_km: 45, monthly_income: 2300}
    We had 40 people at the summer party. One of them, an engineer aged 28, has no children and lives 8 km from the office. Will this employee resign?:
      {department: engineering, age: 28, children: 0, commute_km: 8}
    Would someone with a monthly income of $8,450, three kids and medium satisfaction quit?:
      {monthly_income: 8450, children: 3, satisfaction: medium}
    She never works overtime, is forty-two years old and has spent two years at the company. Her monthly pay is 5400 dollars. Will she quit?:
      {overtime: "no", age: 42, years_at_company: 2, monthly_income: 5400}
    The coffee machine is broken again. This employee has 2 children, a commute of 63 kilometres and low job satisfaction. Will he stay?:
      {children: 2, commute_km: 63, satisfaction: low}
    Age 59, support department, 30 years at the company, income $3,100 per month, no overtime. Quit or not?:
      {age: 59, department: support, years_at_company: 30, monthly_income: 3100, overtime: "no"}
    Our new hire in engineering is 23 and earns $4,000 monthly. He does a lot of overtime and doesn't have any children. Is he going to quit?:
      {department: engineering, age: 23, monthly_income: 4000, overtime: "yes", children: 0}
    After 7 years with the company, this mother of four children reports high satisfaction. The distance from her home is 15 km. Will she quit?:
      {years_at_company: 7, children: 4, satisfaction: high, commute_km: 15}
    I am writing a report that is due in 3 days. The employee's age is 45 and the number of children is one. The department is finance. Will the employee quit?:
      {age: 45, children: 1, department: finance}
    With 5 years at the company, 20 km to commute and $12,000 in monthly income, will a 38-year-old sales employee quit?:
      {years_at_company: 5, commute_km: 20, monthly_income: 12000, age: 38, department: sales}
- schema:
    name: policies
    description: whether a driver will file an insurance claim
    features:
      driver_age: {type: number, range: [17, 95]}
      premium: {type: number, range: [0, 6000], description: annual premium in dollars}
      accidents: {type: number, range: [0, 10], description: number of past accidents}
      mileage: {type: number, range: [0, 80000], description: miles driven a year}
      vehicle: {type: category, values: [sedan, truck, van, motorcycle], description: type of vehicle}
      area: {type: category, values: [urban, suburban, rural]}
      garage: {type: category, values: ["yes", "no"], description: has a garage}
      credit_score: {type: number, range: [300, 850]}
    label: {name: claim, values: ["no", "yes"]}
  questions:
    A 22-year-old with one accident pays a premium of $1,200 for a motorcycle. Will he file a claim?:
      {driver_age: 22, accidents: 1, premium: 1200, vehicle: motorcycle}
    She drives her van 18,000 miles a year in a rural area, and has no garage. Is a claim likely?:
      {vehicle: van, mileage: 18000, area: rural, garage: "no"}
    "Credit score: 640; accidents: 0; area: urban; premium: 980; garage: yes. Claim?":
      {credit_score: 640, accidents: 0, area: urban, premium: 980, garage: "yes"}
    The office closes at 6 today. Our customer is 67 years old, has had two accidents and owns a sedan. Should we expect a claim?:
      {driver_age: 67, accidents: 2, vehicle: sedan}
    Would a suburban truck driver with a credit score of 790 and no accidents make a claim?:
      {area: suburban, vehicle: truck, credit_score: 790, accidents: 0}
    His annual premium is $2,450.50, his mileage is about 31,000, and he keeps the car in a garage. Will he claim?:
      {premium: 2450.5, mileage: 31000, garage: "yes"}
    Driver aged thirty-five, urban, 3 previous accidents, 9,500 miles per year. Will there be an insurance claim?:
      {driver_age: 35, area: urban, accidents: 3, mileage: 9500}
    I have 14 files to get through. This one has a 555 credit score and a $3,000 premium, and doesn't have a garage. Will the driver claim?:
      {credit_score: 555, premium: 3000, garage: "no"}
    Maria is 48 and has never had an accident. Her vehicle is a sedan. Will she file a claim?:
      {driver_age: 48, accidents: 0, vehicle: sedan}
    With 60,000 miles driven each year, four past accidents and a rural address, will this truck owner claim?:
      {mileage: 60000, accidents: 4, area: rural, vehicle: truck}
    The driver's age is 81. The premium comes to 700 dollars. It was a lovely morning. The credit score stands at 820. Is a claim coming?:
      {driver_age: 81, premium: 700, credit_score: 820}
    Will a 19-year-old who lives in a suburban area, has a garage and drives 5,000 miles file a claim?:
      {driver_age: 19, area: suburban, garage: "yes", mileage: 5000}
