package yamlfile

import (
	"fmt"
	"slices"
)

// Clash reports the file, if any, that has the number of another migration.
func (f Folder) Clash(from int, other string) Problems {
	for _, file := range f {
		if file.From == from {
			cause := fmt.Sprintf("duplicate number: %s is migration %d too", other, from)
			return Problems{{Position{file.Path, 1}, cause, "give the newer one the next free number"}}
		}
	}
	return nil
}

// Gaps reports the numbers that are missing next to a file. others are the numbers of the scripts and the Go
// migrations in the same sequence.
func (f Folder) Gaps(others []int) (problems Problems) {
	numbers := slices.Clone(others)
	files := map[int]*File{}
	for _, file := range f {
		numbers, files[file.From] = append(numbers, file.From), file
	}
	slices.Sort(numbers)
	for i := 1; i < len(numbers); i++ {
		before, after := numbers[i-1], numbers[i]
		file := files[after]
		if file == nil {
			file = files[before]
		}
		if after <= before+1 || file == nil {
			continue
		}
		problems = append(problems, Problem{
			Position{file.Path, 1},
			fmt.Sprintf("migration %d is missing: %d is followed by %d", before+1, before, after),
			fmt.Sprintf("renumber what has not been released, or fill the gap with files such as %d-unused.yaml "+
				"that hold `steps: []`", before+1),
		})
	}
	return problems
}

// Warnings reports what is likely to be a mistake.
func (f Folder) Warnings() Problems {
	warnings := f.overtakings()
	for _, file := range f {
		warnings = append(warnings, file.doubtfulConditions()...)
	}
	return warnings
}

// overtakings reports each migration that could run before a deferrable one on the same resource has finished.
func (f Folder) overtakings() (warnings Problems) {
	follows := map[int][]int{} // for each migration, all that it comes after, also by way of others
	for i, file := range f {
		for _, earlier := range file.after {
			follows[file.From] = append(append(follows[file.From], earlier), follows[earlier]...)
		}
		slices.Sort(follows[file.From])
		follows[file.From] = slices.Compact(follows[file.From])
		for _, earlier := range f[:i] {
			ordered := !earlier.deferrable || slices.Contains(follows[file.From], earlier.From)
			if ordered || earlier.inTenants != file.inTenants {
				continue
			}
			if s, resource := file.firstToUse(earlier); s != nil {
				warnings = append(warnings, Problem{
					s.Position,
					fmt.Sprintf("deferrable migration %d (%s) changes %s too, and may finish after this one",
						earlier.From, earlier.name, resource),
					fmt.Sprintf("add `after: [%d]`, unless the order does not matter", earlier.From),
				})
			}
		}
	}
	return warnings
}

// firstToUse returns the first step that reads or writes a resource that another migration writes.
func (f *File) firstToUse(other *File) (*step, guess) {
	var written []guess
	for _, s := range other.steps {
		if s.verb != verbWait {
			written = append(written, s.subject())
		}
	}
	for _, s := range f.steps {
		used := []guess{s.subject()}
		for _, l := range s.lists {
			used = append(used, guessResource(l.resource))
		}
		for _, resource := range used {
			if slices.ContainsFunc(written, resource.same) {
				return s, resource
			}
		}
	}
	return nil, guess{}
}

// subject is the resource that a step selects or creates.
func (s *step) subject() guess {
	if s.verb == verbCreate {
		return guessKind(s.manifest.APIVersion, s.manifest.Kind)
	}
	return guessResource(s.resource)
}
