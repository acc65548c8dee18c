package main

// The image has no files but this program, and EC2 and registries speak TLS.
import _ "golang.org/x/crypto/x509roots/fallback"
