algo: {name: ddpg, twin_critics: true, policy_delay: 2, target_noise: 0.2, noise: gaussian}
