# mltune tune experiments/clusters.yaml
# Look for: no target is needed. The silhouette is highest at the three kinds of wine, and
# undefined for one cluster.
data: {sample: wine}
model: {type: kmeans, clusters: {int: [1, 6]}}
