package runner

import "k8s.io/apimachinery/pkg/types"

// Held is a field of one object, and the value that it has for a while.
type Held struct {
	UID types.UID
	// Field is the path to it, such as spec, replicas.
	Field []string
	Value any
}
