package simulation_test

import (
	"errors"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cozystack/cozymigrate/e2e/internal/lived"
	"github.com/cozystack/cozymigrate/e2e/internal/platform"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

type appKind string

const (
	plainClaim       appKind = "a claim that owns a ConfigMap"
	fluxDeclared     appKind = "a claim whose class Flux declares"
	fluxDefault      appKind = "a claim that Flux applies without a class"
	operated         appKind = "a claim that an operator controls"
	unmarkedOperator appKind = "a claim that an operator creates without a trace"
	deployment       appKind = "a Deployment"
	plainSet         appKind = "a StatefulSet"
	fluxSet          appKind = "a StatefulSet that Flux applies"
	helmSet          appKind = "a StatefulSet that its owner uninstalls"
	spareClaim       appKind = "a claim of a set that its owner replaces"
)

var appKinds = []struct {
	kind appKind
	// writes is about how many its move takes.
	writes  int
	install func(*player) *app
}{
	{plainClaim, 8, (*player).installPlainClaim},
	{fluxDeclared, 1, (*player).installFluxDeclared},
	{fluxDefault, 6, (*player).installFluxDefault},
	{operated, 1, (*player).installOperated},
	{unmarkedOperator, 6, (*player).installUnmarkedOperator},
	{deployment, 11, (*player).installDeployment},
	{plainSet, 26, (*player).installPlainSet},
	{fluxSet, 13, (*player).installFluxSet},
	{helmSet, 13, (*player).installHelmSet},
	{spareClaim, 10, (*player).installSpareClaim},
}

// app is some claims, perhaps a workload, and those who act on them.
type app struct {
	claims []string
	// kind, workload and replicas describe the workload, if there is one.
	kind, workload string
	replicas       int
	declared       bool

	actor lived.Actor
	// userActs is what the owner does, once, between two runs.
	userActs func()
	// afterwards is what the owner does when all has moved.
	afterwards func()
	// check is for what is particular to the app.
	check   func() error
	removed bool
}

func (p *player) installPlainClaim() *app {
	p.Claims("plain")
	p.Applyf(p.t, `{apiVersion: v1, kind: ConfigMap, metadata: {name: owned, namespace: %s, ownerReferences: [%s]}}`,
		p.NS, p.Reference("v1", "PersistentVolumeClaim", "plain", true))
	return &app{claims: []string{"plain"}, check: func() error {
		claim, err := p.Claim("plain")
		owned := p.Get(p.t, "v1", "ConfigMap", p.NS+"/owned")
		if err != nil || owned == nil || !metav1.IsControlledBy(owned, claim) {
			return errors.Join(err, errors.New("the ConfigMap is gone, or does not belong to the claim"))
		}
		return nil
	}}
}

// installFluxDeclared has its owner follow the remedy if the scenario moves declared claims.
func (p *player) installFluxDeclared() *app {
	flux := p.Flux(p.ClaimManifest("declared", ""))
	p.Provision([]string{"declared"}, flux.MustReconcile)
	a := &app{claims: []string{"declared"}, declared: true, actor: flux}
	if p.scenario.moveDeclared {
		flux.Suspend(true)
		a.afterwards = func() {
			flux.Commit("kubevirt", "fast")
			flux.Suspend(false)
		}
	}
	return a
}

func (p *player) installFluxDefault() *app {
	flux := p.Flux(lived.WithoutClass(p.ClaimManifest("defaulted", "")))
	p.Provision([]string{"defaulted"}, flux.MustReconcile)
	return &app{claims: []string{"defaulted"}, actor: flux}
}

func (p *player) installOperated() *app {
	operator := p.Operator(p.ClaimManifest("operated", "ownerReferences: ["+p.Controller("operator")+"]"))
	p.Provision([]string{"operated"}, operator.MustReconcile)
	return &app{claims: []string{"operated"}, declared: true, actor: operator}
}

func (p *player) installUnmarkedOperator() *app {
	operator := p.Operator(p.ClaimManifest("unmarked", ""))
	p.Provision([]string{"unmarked"}, operator.MustReconcile)
	return &app{claims: []string{"unmarked"}, actor: operator}
}

func (p *player) installDeployment() *app {
	p.Claims("files")
	platform.Deployment(p.t, p.bed(), p.NS, "web", 1, "files")
	return &app{claims: []string{"files"}, kind: "Deployment", workload: "web", replicas: 1}
}

func (p *player) installSet(name string, replicas int, create func()) *app {
	return &app{claims: p.StatefulSet(name, replicas, create), kind: "StatefulSet", workload: name, replicas: replicas}
}

func (p *player) installPlainSet() *app {
	return p.installSet("db", 2, p.Operator(platform.SetManifest(p.NS, "db", 2)).MustReconcile)
}

func (p *player) installFluxSet() *app {
	flux := p.Flux(lived.WithoutClass(platform.SetManifest(p.NS, "queue", 1)))
	a := p.installSet("queue", 1, flux.MustReconcile)
	a.actor = flux
	return a
}

func (p *player) installHelmSet() *app {
	record := p.HelmRecord("cache")
	manifest := strings.Replace(platform.SetManifest(p.NS, "cache", 1), "metadata: {",
		"metadata: {"+p.HelmMetadata("cache")+", ", 1)
	a := p.installSet("cache", 1, p.Operator(lived.WithoutClass(manifest)).MustReconcile)
	a.userActs = func() {
		a.removed = true
		p.Disown(a.claims...)
		p.Delete(p.t, "apps/v1", "StatefulSet", p.NS+"/cache")
		p.Delete(p.t, "v1", "Secret", p.NS+"/"+record)
	}
	a.check = func() error {
		if a.removed && p.Get(p.t, "apps/v1", "StatefulSet", p.NS+"/cache") != nil {
			return errors.New("the set came back after it was uninstalled")
		}
		return nil
	}
	return a
}

func (p *player) installSpareClaim() *app {
	manifest := strings.Replace(platform.SetManifest(p.NS, "old", 0), "whenScaled: Delete", "whenScaled: Retain", 1)
	set := p.Operator(manifest)
	set.MustReconcile()
	owner := "ownerReferences: [" + p.Reference("apps/v1", "StatefulSet", "old", true) + "]"
	p.Provision([]string{"data-old-0"}, p.Operator(p.ClaimManifest("data-old-0", owner)).MustReconcile)
	return &app{claims: []string{"data-old-0"}, kind: "StatefulSet", workload: "old", userActs: func() {
		orphan := metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationOrphan)}
		_ = p.Client.AppsV1().StatefulSets(p.NS).Delete(p.t.Context(), "old", orphan) // It may be away.
		testbed.Eventually(p.t, "the set to go", func() error {
			if object := p.Get(p.t, "apps/v1", "StatefulSet", p.NS+"/old"); object != nil {
				return fmt.Errorf("it has the finalizers %v", object.GetFinalizers())
			}
			return nil
		})
		set.MustReconcile()
	}}
}
