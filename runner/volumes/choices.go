package volumes

import "errors"

// InUse is the value of --in-use. Its zero value means InUseDefer.
type InUse string

// The values of --in-use.
const (
	InUseDefer   InUse = "defer"
	InUseRestart InUse = "restart"
)

func (u *InUse) String() string {
	if *u == "" {
		return string(InUseDefer)
	}
	return string(*u)
}

// Type is shown in the flag's help.
func (*InUse) Type() string { return "defer|restart" }

// Set parses the flag.
func (u *InUse) Set(word string) error {
	if InUse(word) != InUseDefer && InUse(word) != InUseRestart {
		return errors.New("use one of defer, restart")
	}
	*u = InUse(word)
	return nil
}

// Declared is the value of --declared. Its zero value means DeclaredDefer.
type Declared string

// The values of --declared.
const (
	DeclaredDefer Declared = "defer"
	DeclaredMove  Declared = "move"
)

func (d *Declared) String() string {
	if *d == "" {
		return string(DeclaredDefer)
	}
	return string(*d)
}

// Type is shown in the flag's help.
func (*Declared) Type() string { return "defer|move" }

// Set parses the flag.
func (d *Declared) Set(word string) error {
	if Declared(word) != DeclaredDefer && Declared(word) != DeclaredMove {
		return errors.New("use one of defer, move")
	}
	*d = Declared(word)
	return nil
}
