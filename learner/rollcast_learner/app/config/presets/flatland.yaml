# Maps and timetables are Flatland's defaults. Drawing a map costs more than an episode on it, so
# each serves for eight, with other trains each time.
env:
  id: flatland
  kwargs:
    width: 30
    height: 30
    number_of_agents: 3
    episodes_per_map: 8
    by_route: true
    status: true
steps: 1e5
