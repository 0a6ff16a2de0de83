module patterns-bench/baselines

go 1.27.0

require (
	github.com/maypok86/otter/v2 v2.4.0
	golang.org/x/sync v0.25.0
)
