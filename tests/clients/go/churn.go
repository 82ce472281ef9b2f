package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
)

const (
	churners       = 4
	objectsAtOnce  = 10
	patchesPerLife = 5
)

// runChurn creates, patches and deletes ConfigMaps with the labels of selector until ctx ends.
//
// It never repeats a write, but client-go does when an answer invites that. A write that is applied twice then shows:
// a create makes two objects with the same data["first"], and a patch loops the chain from data["last"] back to it.
func runChurn(ctx context.Context, client kubernetes.Interface, namespaces []string, selector string) error {
	set, err := labels.ConvertSelectorToLabelsMap(selector)
	if err != nil {
		return err
	}
	var tasks errgroup.Group
	for number := range uint64(churners) {
		c := churner{client: client, namespaces: namespaces, labels: set, random: rand.New(rand.NewPCG(*seed, number))}
		c.name = fmt.Sprintf("%s.%d", os.Getenv("POD_NAME"), number)
		tasks.Go(func() error {
			// A write in flight is seen to its end, so that none lands after the program has gone.
			wait.Until(func() { c.step(context.WithoutCancel(ctx)) }, *writeInterval, ctx.Done())
			return nil
		})
	}
	return tasks.Wait()
}

type churner struct {
	client     kubernetes.Interface
	namespaces []string
	labels     labels.Set
	random     *rand.Rand
	name       string
	writes     int
	objects    []*owned
}

type owned struct {
	namespace, name string
	patches         int
}

func (c *churner) step(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	c.writes++
	write := fmt.Sprintf("%s.%d", c.name, c.writes)
	if len(c.objects) < objectsAtOnce {
		c.create(ctx, write)
		return
	}
	index := c.random.IntN(len(c.objects))
	object := c.objects[index]
	if object.patches < patchesPerLife {
		c.patch(ctx, write, object)
		return
	}
	c.objects = slices.Delete(c.objects, index, index+1)
	// The others stay to the end.
	if c.random.IntN(10) > 0 {
		c.delete(ctx, write, object)
	}
}

func (c *churner) create(ctx context.Context, write string) {
	namespace := c.namespaces[c.random.IntN(len(c.namespaces))]
	stored, err := c.client.CoreV1().ConfigMaps(namespace).Create(ctx, &corev1.ConfigMap{
		// With one prefix for all, a name would in time come up again, and look like a deleted object's return.
		ObjectMeta: metav1.ObjectMeta{GenerateName: write + "-", Labels: c.labels},
		Data:       map[string]string{"first": write, "last": write},
	}, metav1.CreateOptions{})
	if report(write, stored, err) {
		c.objects = append(c.objects, &owned{namespace: namespace, name: stored.Name})
	}
}

func (c *churner) patch(ctx context.Context, write string, object *owned) {
	patch := fmt.Appendf(nil, `[{"op":"copy","from":"/data/last","path":"/data/before.%s"},`+
		`{"op":"replace","path":"/data/last","value":%[1]q}]`, write)
	stored, err := c.client.CoreV1().ConfigMaps(object.namespace).
		Patch(ctx, object.name, types.JSONPatchType, patch, metav1.PatchOptions{})
	if report(write, stored, err) {
		object.patches++
	}
}

func (c *churner) delete(ctx context.Context, write string, object *owned) {
	emit(event{Event: "deleting", Object: object.namespace + "/" + object.name})
	err := c.client.CoreV1().ConfigMaps(object.namespace).Delete(ctx, object.name, metav1.DeleteOptions{})
	report(write, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: object.namespace, Name: object.name}}, err)
}

// report tells how a write went, and returns whether it succeeded.
func report(write string, stored *corev1.ConfigMap, err error) bool {
	if err != nil {
		emit(event{Event: "write-failed", Write: write, Message: err.Error()})
		return false
	}
	outcome := describe("wrote", stored)
	outcome.Write = write
	emit(outcome)
	return true
}
