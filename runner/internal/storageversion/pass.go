package storageversion

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/cozystack/cozymigrate/internal/text"
	"github.com/cozystack/cozymigrate/runner"
)

const saveEvery = 2 * time.Second

// pass takes a resource through three stages that overlap: list a page, write its objects, record it as written.
type pass struct {
	writer
	save  func(context.Context, progress) error
	meter meter

	// Only the last stage touches these.
	progress progress
	refused  refusals
	lost     losses
}

// batch is a page whose writes have started.
type batch struct {
	page
	writes sync.WaitGroup
}

// run goes on from p.progress, and leaves it true whatever happens.
func (p *pass) run(ctx context.Context) error {
	from := p.progress
	p.meter.begin(from.Objects - int64(len(from.Refused)))
	defer p.show(ctx, p.String(), &p.meter)()

	// The room in batches lets writers go on while one slow object holds up its page.
	pages, batches := make(chan page), make(chan *batch, 16)
	stages, ctx := errgroup.WithContext(ctx)
	stages.Go(func() error {
		defer close(pages)
		return p.list(ctx, from, pages)
	})
	stages.Go(func() error {
		defer close(batches)
		return p.dispatch(ctx, stages, pages, batches)
	})
	stages.Go(func() error { return p.record(ctx, from.Objects-int64(len(from.Refused)), batches) })
	return stages.Wait()
}

func (p *pass) list(ctx context.Context, from progress, pages chan<- page) error {
	offer := func(next page) error {
		p.meter.expect(len(next.objects), next.remaining)
		return send(ctx, pages, next)
	}
	if len(from.Refused) > 0 {
		again := page{next: from.Token}
		for _, key := range from.Refused {
			again.objects = append(again.objects, object{objectKey: key})
		}
		if err := offer(again); err != nil {
			return err
		}
	}
	for objects := p.listFrom(from.Token); !from.Listed && !objects.ended(); {
		next, err := objects.next(ctx)
		if err != nil {
			return err
		}
		if err := offer(next); err != nil {
			return err
		}
	}
	return nil
}

func (p *pass) dispatch(ctx context.Context, group *errgroup.Group, pages <-chan page, batches chan<- *batch) error {
	for next := range pages {
		b := &batch{page: next}
		for i := range b.objects {
			if err := p.writers.Acquire(ctx, 1); err != nil {
				return err
			}
			b.writes.Add(1)
			group.Go(func() error {
				defer b.writes.Done()
				defer p.writers.Release(1)
				p.rewrite(ctx, &b.objects[i])
				p.meter.done.Add(1)
				return nil
			})
		}
		if err := send(ctx, batches, b); err != nil {
			return err
		}
	}
	return nil
}

func (p *pass) record(ctx context.Context, objects int64, batches <-chan *batch) error {
	saved := time.Now()
	for b := range batches {
		b.writes.Wait()
		before := p.refused.count
		for _, o := range b.objects {
			switch loss, lossy := errors.AsType[lossError](o.err); {
			case lossy:
				p.lost.add(o.objectKey, loss.fields)
				p.refused.add(o.objectKey, loss.Error())
			case o.err == nil:
				p.progress.Lingering = union(p.progress.Lingering, o.lingering...)
			case isRefusal(o.err):
				p.refused.add(o.objectKey, refusalReason(p.GroupResource, o.err))
			default:
				return fmt.Errorf("rewriting %s: %w", o.objectKey, o.err)
			}
		}
		objects += int64(len(b.objects))
		if refused := p.refused.count - before; p.Count != nil {
			p.Count(p.String(), len(b.objects)-refused, refused)
		}
		if p.refused.count > maxRefused {
			continue
		}
		p.progress.Token, p.progress.Listed = b.next, b.next == ""
		p.progress.Objects, p.progress.Refused = objects, p.refused.keys
		if time.Since(saved) >= saveEvery && !p.progress.Listed {
			if err := p.save(ctx, p.progress); err != nil {
				return err
			}
			saved = time.Now()
		}
	}
	return nil
}

// refusals are the objects that were not rewritten.
type refusals struct {
	count int
	keys  []objectKey // the first maxRefused
	first string      // the reason for the first
}

func (r *refusals) add(key objectKey, reason string) {
	if r.count++; r.count == 1 {
		r.first = reason
	}
	if r.count <= maxRefused {
		r.keys = append(r.keys, key)
	}
}

func (r *refusals) pending() *runner.Pending {
	const named = 5
	reason := fmt.Sprintf("%s could not be rewritten: %s: %s", text.Count(r.count, "object"), r.keys[0], r.first)
	for _, key := range r.keys[1:min(named, len(r.keys))] {
		reason += "; also " + key.String()
	}
	if r.count > named {
		reason += fmt.Sprintf(" and %d more", r.count-named)
	}
	return &runner.Pending{
		Code:   runner.CodeRefused,
		Reason: reason,
		Remedy: "fix or delete each object, or whatever refuses an update to it, then run again",
	}
}

func send[T any](ctx context.Context, to chan<- T, value T) error {
	select {
	case to <- value:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func union(set []string, more ...string) []string {
	for _, s := range more {
		if !slices.Contains(set, s) {
			set = append(slices.Clip(set), s)
		}
	}
	return set
}
