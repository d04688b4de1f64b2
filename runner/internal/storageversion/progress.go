package storageversion

import (
	"encoding/json"

	"k8s.io/apimachinery/pkg/types"

	"github.com/cozystack/cozymigrate/internal/kube"
)

const (
	progressKey = kube.Prefix + "progress"
	// format is the version of what this package keeps in annotations.
	format = 1
	// maxRefused bounds an annotation. With more refusals than this, the saved position stays before them.
	maxRefused = 100
)

// progress says that every object up to a list position has been rewritten, but for the refused ones.
type progress struct {
	Format int `json:"format"`
	// Storage is the identity of the resource for which this holds.
	Storage string `json:"storage"`
	// Token is the position, unless Listed says that it is the end.
	Token     string      `json:"token,omitempty"`
	Listed    bool        `json:"listed,omitempty"`
	Objects   int64       `json:"objects,omitempty"`
	Refused   []objectKey `json:"refused,omitempty"`
	Lingering []string    `json:"lingering,omitempty"`
}

type objectKey struct {
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

func (k objectKey) String() string {
	if k.Namespace == "" {
		return k.Name
	}
	return types.NamespacedName(k).String()
}

// resume reads saved progress. What is unreadable, or is about another storage version, starts over.
func resume(saved, storage string) progress {
	var p progress
	if json.Unmarshal([]byte(saved), &p) != nil || p.Format != format || p.Storage != storage {
		return progress{Format: format, Storage: storage}
	}
	return p
}

func encode[T progress | lingering](note T) *string {
	data, _ := json.Marshal(note) // strings and numbers always encode
	return new(string(data))
}
