module reticent/lattigo

go 1.26.8

require github.com/tuneinsight/lattigo/v6 v6.2.0 // indirect
