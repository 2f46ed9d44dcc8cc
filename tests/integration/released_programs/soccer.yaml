env: {id: "unity:Builds/Soccer", kwargs: {no_graphics: true, num_areas: 8}}
policies:
  blue: {agents: "Striker?team=0"}
  purple: {agents: "Striker?team=1", frozen: true}
curricula:
  pitch:
    parameters: {ball_size: [3, {uniform: [1, 2]}], gravity: 9.8}
    thresholds: [0.5]
