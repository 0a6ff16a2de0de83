module throng/baselines

go 1.27.0
