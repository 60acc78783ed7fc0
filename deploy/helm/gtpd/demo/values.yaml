# Written by `gtpd deploy`. Change the run file and run that again, rather than edit this.
federation:
  digest: dac77d33c82defa5
  agents:
  - index: 0
    name: agent-0
    neighbours: [1, 2, 3, 4, 5, 6, 7]
    byzantine: false
    options: [--rounds=50000]
    files: []
  - index: 1
    name: agent-1
    neighbours: [0, 2, 3, 4, 5, 6, 7]
    byzantine: true
    options: [--rounds=50000, --attack=sign-flip, --accomplice=4]
    files: []
  - index: 2
    name: agent-2
    neighbours: [0, 1, 3, 4, 5, 6, 7]
    byzantine: false
    options: [--rounds=50000]
    files: []
  - index: 3
    name: agent-3
    neighbours: [0, 1, 2, 4, 5, 6, 7]
    byzantine: false
    options: [--rounds=50000]
    files: []
  - index: 4
    name: agent-4
    neighbours: [0, 1, 2, 3, 5, 6, 7]
    byzantine: true
    options: [--rounds=50000, --attack=sign-flip, --accomplice=1]
    files: []
  - index: 5
    name: agent-5
    neighbours: [0, 1, 2, 3, 4, 6, 7]
    byzantine: false
    options: [--rounds=50000]
    files: []
  - index: 6
    name: agent-6
    neighbours: [0, 1, 2, 3, 4, 5, 7]
    byzantine: false
    options: [--rounds=50000]
    files: []
  - index: 7
    name: agent-7
    neighbours: [0, 1, 2, 3, 4, 5, 6]
    byzantine: false
    options: [--rounds=50000]
    files: []
  orchestratorFiles: [run.toml]
  files:
    run.toml: |
      # Written by `gtpd deploy`. Change the run file and run that again, rather than edit this.
      rounds = 50000

      [network]
      agents = 8
      edges = [[0, 1], [0, 2], [0, 3], [0, 4], [0, 5], [0, 6], [0, 7], [1, 2], [1, 3], [1, 4], [1, 5], [1, 6], [1, 7], [2, 3], [2, 4], [2, 5], [2, 6], [2, 7], [3, 4], [3, 5], [3, 6], [3, 7], [4, 5], [4, 6], [4, 7], [5, 6], [5, 7], [6, 7]]

      [task]
      data = "digits"
      batch_size = 32

      [rule]
      step_size = 0.01

      [timing]
      startup = 300.0

      [[byzantine]]
      attack = "sign-flip"
      agents = [
          1,
          4,
      ]
