package fleet

import (
	"errors"
	"strconv"
	"time"

	"github.com/spf13/pflag"
)

const (
	defaultTimeout     = 3 * time.Minute
	defaultMaxFailures = 2
)

// Options say which tenants a run visits, and how carefully.
type Options struct {
	// Source is where tenants are found. Empty means where the migration last found them, or else Cozystack.
	Source Source
	// Only, if set, names the tenants to migrate, each as namespace/name or by its namespace.
	Only []string
	// Timeout bounds the work in one tenant. Zero is no limit.
	Timeout time.Duration
	// MaxFailures is how many tenants may be left worse off before no further one starts. Zero acts as one.
	MaxFailures int

	// Retry visits only the tenants that earlier runs left unfinished.
	Retry bool
	// Untracked says that a build which keeps no Store has run the migration since this one last did.
	// Any tenant may then be unfinished, or have something down.
	Untracked bool
	// BrakeConfigMap, in the Env's namespace, keeps the brake of a job that has no Store.
	BrakeConfigMap string
}

// Flags adds the operator's controls, and sets their defaults.
func (o *Options) Flags(flags *pflag.FlagSet) {
	o.Timeout, o.MaxFailures = defaultTimeout, defaultMaxFailures
	flags.Var(&o.Source, "tenant-source",
		"where tenants and their kubeconfigs are found (default: where they were last found, else cozystack)")
	flags.StringSliceVar(&o.Only, "tenants", nil,
		"work only in these tenants (namespace/name, or namespace); the rest stay pending")
	flags.DurationVar(&o.Timeout, "tenant-timeout", o.Timeout, "most time for one tenant in one run; 0 is no limit")
	flags.Var((*wholeNumber)(&o.MaxFailures), "max-failures",
		"how many tenants may be left worse off before no further one is started")
}

// wholeNumber is a flag that takes a whole number of zero or more.
type wholeNumber int

func (c *wholeNumber) String() string { return strconv.Itoa(int(*c)) }

func (*wholeNumber) Type() string { return "int" }

func (c *wholeNumber) Set(word string) error {
	n, err := strconv.Atoi(word)
	if err != nil || n < 0 {
		return errors.New("use a whole number of zero or more")
	}
	*c = wholeNumber(n)
	return nil
}
