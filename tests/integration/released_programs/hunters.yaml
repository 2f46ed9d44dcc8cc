env: mpe/simple_tag-v4
algo: {gamma: 0.95}                    # for every policy
policies:
  hunters:
    agents: adversary_*                # names or patterns; the first policy that matches wins
    algo: {lr: 1e-3}                   # only what differs
    model: {hidden: [128, 128]}
  prey:
    agents: [agent_0]
    frozen: true
    init_from: runs/earlier            # with init_policy, if its name there is another
