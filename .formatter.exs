[
  inputs: [
    "{mix,.formatter}.exs",
    "{.ci,bench,config,examples,lib,native,test}/**/*.{ex,exs}"
  ]
]
