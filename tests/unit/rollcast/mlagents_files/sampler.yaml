resampling-interval: 300
murk:
    sampler-type: uniform
    min_value: 0.2
    max_value: 0.9
depth:
    sampler-type: multirange_uniform
    intervals: [[1, 2]]
