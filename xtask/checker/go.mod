module throng/checker

go 1.27.0

require github.com/anishathalye/porcupine v1.3.1
