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
	// alike are the items that follow this one, and differ from some earlier item only in their object.
	alike []likeness
}

type likeness struct {
	model     *Item
	id, name  string
	namespace unique.Handle[string]
}

// maxModels bounds the search for an earlier change that is the same.
const maxModels = 16

// fold keeps only the object of each entry that made the same change as an earlier one. A stream has an entry for every
// object, and they would otherwise be most of its memory.
func fold(entries []*entry) (folded []*entry) {
	var models []*Item
	for _, e := range entries {
		if !e.isPlain() {
			// What follows must not be folded into it, since it may be dropped.
			folded, models = append(folded, e), nil
		} else if i := slices.IndexFunc(models, e.resembles); i >= 0 {
			last := folded[len(folded)-1]
			last.alike = append(last.alike, likeness{models[i], e.ID, e.Name, unique.Make(e.Namespace)})
		} else {
			folded, models = append(folded, e), append(models[max(0, len(models)+1-maxModels):], &e.Item)
		}
	}
	return folded
}

func (e *entry) isPlain() bool {
	return e.applied && !e.nested && e.alike == nil && e.Name != "" && (e.Outcome == Done || e.Outcome == Planned)
}

func (e *entry) resembles(other *Item) bool {
	return e.Outcome == other.Outcome && e.Verb == other.Verb && e.Action == other.Action &&
		e.Cluster == other.Cluster && e.APIVersion == other.APIVersion && e.Kind == other.Kind &&
		slices.Equal(e.Paths, other.Paths) && slices.Equal(e.Warnings, other.Warnings)
}

// unfold goes through the items that entries stand for.
func unfold(entries []*entry) iter.Seq[Item] {
	return func(yield func(Item) bool) {
		for _, e := range entries {
			if !yield(e.Item) {
				return
			}
			for _, like := range e.alike {
				item := *like.model
				item.ID, item.Name, item.Namespace = like.id, like.name, like.namespace.Value()
				item.Warnings = slices.Clip(item.Warnings) // The items share them, and a caller may add to one's.
				if !yield(item) {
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
