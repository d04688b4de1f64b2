package fleet

import (
	"context"
	"errors"
	"runtime"
	"runtime/metrics"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cozystack/cozymigrate/internal/kube"
)

const (
	// memoryLimit is for what all tenants together have sent and the runner still holds. The collector lets the heap
	// grow to twice that.
	memoryLimit = 64 << 20
	// smallShare is how much a tenant may send before the budget applies to it, so that large tenants cannot crowd
	// out ordinary ones. It is shared out among the tenants that run at once.
	smallShare = 16 << 20

	// A full budget is often only replies that are being decoded, so a tenant waits a little before it gives up.
	memoryPatience = time.Second
	measureEvery   = 50 * time.Millisecond
)

var errNoMemory = errors.New("what it sends does not fit in the runner's memory")

// budget bounds the memory that tenants' replies take. Only a plan knows which objects it keeps, so the budget adds
// up what arrives, and when that reaches the limit it measures how much is really still held.
type budget struct {
	share int64

	mu       sync.Mutex
	baseline int64 // of the live heap, without tenants' replies
	used     int64
	measured time.Time
}

func newBudget(concurrency int) *budget {
	return &budget{share: smallShare / int64(concurrency), baseline: liveHeap()}
}

func liveHeap() int64 {
	sample := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	runtime.GC()
	metrics.Read(sample)
	return int64(sample[0].Value.Uint64())
}

// exempt tells the budget of memory that is held on purpose, and is bounded elsewhere.
func (b *budget) exempt(size int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.baseline += size
}

// take counts size bytes if they fit, and with force even if they do not.
func (b *budget) take(size int64, force bool) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !force && b.used+size > memoryLimit && time.Since(b.measured) >= measureEvery {
		b.used, b.measured = liveHeap()-b.baseline, time.Now()
	}
	if !force && b.used+size > memoryLimit {
		return false
	}
	b.used += size
	return true
}

// account is one tenant's use of the budget.
type account struct {
	budget  *budget
	total   atomic.Int64
	refused atomic.Bool
}

// charge makes room for size bytes, or returns errNoMemory. With force there is always room.
func (a *account) charge(ctx context.Context, size int64, force bool) error {
	force = a.total.Add(size) <= a.budget.share || force
	for giveUp := time.Now().Add(memoryPatience); !a.budget.take(size, force); {
		if time.Now().After(giveUp) {
			a.refused.Store(true)
			return errNoMemory
		}
		if err := kube.Sleep(ctx, measureEvery); err != nil {
			return err
		}
	}
	return nil
}
