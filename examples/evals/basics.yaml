# jobmill eval examples/evals/basics.yaml
cases:
  - q: An order has 3 mugs at 12 dollars each. What is the total, in dollars?
    a: 36
    tags: [arithmetic]
  - q: A customer paid 250 dollars and was refunded 85. How many dollars did we keep?
    a: 165
    tags: [arithmetic]
  - q: How many hours are in a reply deadline of 3 days?
    a: 72
    tags: [arithmetic]
  - q: Which file extension do Python source files have? Include the dot.
    a: .py
    tags: [facts]
  - q: What is the capital of South Korea?
    a: [Seoul, 서울]
    tags: [facts]
  - q: Which team should get the ticket "I was charged twice this month"?
    choices: [Shipping, Billing, Sales]
    a: Billing
    tags: [routing]
