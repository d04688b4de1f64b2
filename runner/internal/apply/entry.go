package apply

import (
	"iter"
	"slices"
	"unique"
)

// entry is an item, and where it came from.
type entry struct {
	Item
	// applied says that the item is what applying came to, which later plans do not repeat.
	applied bool
	// nested says that the item came out of a group, which has its own view of each object.
	nested bool
	// echo says that the item only repeats what a group came to in an earlier round, to hold back what follows it.
	echo bool
	// alike are the items that follow this one, and differ from it only in their object.
	alike []likeness
}

type likeness struct {
	id, name  string
	namespace unique.Handle[string]
}

// fold merges each stretch of entries that made the same change to different objects. A stream has an entry for every
// object, and they would otherwise be most of its memory.
func fold(entries []*entry) (folded []*entry) {
	var first *entry
	for _, e := range entries {
		if first != nil && first.resembles(e) {
			first.alike = append(first.alike, likeness{e.ID, e.Name, unique.Make(e.Namespace)})
		} else {
			first, folded = e, append(folded, e)
		}
	}
	return folded
}

func (e *entry) resembles(other *entry) bool {
	plain := func(e *entry) bool {
		return e.applied && !e.nested && e.Name != "" && (e.Outcome == Done || e.Outcome == Planned)
	}
	return plain(e) && plain(other) && other.alike == nil &&
		e.Outcome == other.Outcome && e.Verb == other.Verb && e.Action == other.Action &&
		e.Cluster == other.Cluster && e.APIVersion == other.APIVersion && e.Kind == other.Kind &&
		slices.Equal(e.Paths, other.Paths) && slices.Equal(e.Warnings, other.Warnings)
}

// unfold goes through the items that entries stand for.
func unfold(entries []*entry) iter.Seq[Item] {
	return func(yield func(Item) bool) {
		for _, e := range entries {
			item := e.Item
			item.Warnings = slices.Clip(item.Warnings) // The items share them, and a caller may add to one's.
			if !yield(item) {
				return
			}
			for _, like := range e.alike {
				if item.ID, item.Name, item.Namespace = like.id, like.name, like.namespace.Value(); !yield(item) {
					return
				}
			}
		}
	}
}

func countItems(entries []*entry) (n int) {
	for _, e := range entries {
		n += 1 + len(e.alike)
	}
	return n
}
